"""`checkrein-claims`: checks the handbook's sources against a Git repository."""
