"""Decides which device frame and which host frame is the user's own line."""
