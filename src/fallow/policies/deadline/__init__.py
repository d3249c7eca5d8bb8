"""Finishing on time: how much CPU a program gets, and how much capacity a campaign."""
