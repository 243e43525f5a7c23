"""Defines the plain data that the other layers share. It imports nothing from them."""
