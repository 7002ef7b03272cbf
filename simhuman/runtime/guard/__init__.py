"""Keeps code from changing anything outside its process. It is a seat belt, and no sandbox."""
