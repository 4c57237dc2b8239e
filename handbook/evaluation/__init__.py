"""Regression sets, trials, scores, and the comparison of two versions of an agent."""
