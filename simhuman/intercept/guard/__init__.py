"""Sees code reach outside its process, and can stop it before anything happens. It is a seat belt, and no sandbox."""
