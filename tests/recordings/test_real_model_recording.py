from kit import ROOT, cli


def test_the_suite_passes_with_the_words_that_a_real_model_said():
    recording = ROOT / "tests" / "recordings" / "smollm3-3b"
    done = cli("run", ROOT / "suites" / "clarify.py", "--playback", recording, "-k", "the")  # not the search
    assert done.returncode == 0 and "6 passed" in done.stdout, done.stdout
