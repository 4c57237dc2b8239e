from handbook.models.breakages import Breakage as Breakage
from handbook.models.breakages import Failure as Failure
from handbook.models.claims import Claim as Claim
from handbook.models.entries import Change as Change
from handbook.models.entries import Entry as Entry
from handbook.models.principles import Principle as Principle
