"""Puts the other folders' answers together as findings."""
