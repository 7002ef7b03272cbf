"""Follows the answers to an agent's questions, by playing one conversation again with one answer changed."""
