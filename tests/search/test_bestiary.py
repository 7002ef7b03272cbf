import pytest
from bestiary import FAULTY, SOUND
from kit import NO_CONDITIONS, broken

from simhuman import Case


@pytest.mark.parametrize("name", FAULTY)
def test_a_fault_is_found_shrunk_and_replayed(name):
    specimen = FAULTY[name]
    suite = specimen.suite(examples=0, ignore=NO_CONDITIONS)
    results = suite.run(exit_first=not specimen.awkward).results
    found = max((item for item in results if specimen.check in broken(item)), key=lambda item: len(item.events))
    assert len(list(found.transcript.turns())) == specimen.turns

    suite.plan.entries = [Case(found.case)]
    assert specimen.check in broken(suite.run())


@pytest.mark.parametrize("name", SOUND)
@pytest.mark.slow
def test_a_sound_agent_passes(name):
    [result] = SOUND[name].suite(examples=3, ignore=["size"]).run().results  # size has sound agents of its own
    assert (result.verdict, result.violations, result.reasons) == ("passed", [], [])
    assert all(gate.yes.decided >= gate.yes.ran > 0 and gate.no.decided > gate.no.ran == 0 for gate in result.gates)
    assert not any("cut short" in note for note in result.notes)
