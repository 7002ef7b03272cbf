"""Who the simulated user is, and the YAML files that describe one."""

from simhuman.human.persona.persona import Persona

__all__ = ["Persona"]
