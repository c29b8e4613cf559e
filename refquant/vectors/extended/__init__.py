"""Stimulus, tags and coverage for the stages that extend a recipe (§3.13 to §3.18)."""
