"""simhuman"""
