"""Prints the scores of `simhuman probe`."""

from pathlib import Path

from simhuman.errors import ModelUnreachable
from simhuman.human.llm.named_models import chat_model
from simhuman.human.llm.probe import probe
from simhuman.human.persona.file import load_persona
from simhuman.human.persona.persona import Persona, library_names
from simhuman.reports.safety import shown
from simhuman.reports.story import one_line
from simhuman.spec.options import Options


def print_scores(sources: list[str], options: Options) -> int:
    """Returns the exit code: 0 for full marks, 1 after any miss, and 3 when the model cannot be reached."""
    personas = [
        Persona.named(name) if name in library_names() and not Path(name).is_file() else load_persona(Path(name))
        for name in sources
    ]
    model = chat_model(options.model_name) if options.model_name else None
    misses = 0
    for persona in personas:
        try:
            scores = probe(persona, model, options.seed)
        except ModelUnreachable as error:
            print(shown(f"ERROR  {error}"))
            return 3
        print(shown(one_line(f"{persona.name}, played by {options.model_name or 'the offline persona'}")))
        for skill, score in scores.items():
            right = score.asked - len(score.misses)
            print(f"  {skill:<28}{right:>3}/{score.asked:<3}{right / score.asked:>5.0%}")
            print("".join(f"      {shown(one_line(miss))}\n" for miss in score.misses), end="")
            misses += len(score.misses)
        print()
    warning = f"Misses: {misses}. With this model, a failed expectation may be the persona's fault."
    print(warning if misses else "Full marks.")
    return 1 if misses else 0
