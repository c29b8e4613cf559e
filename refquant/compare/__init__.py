"""Judging results against the expected ones: verdicts, waivers, the tally and its reports."""
