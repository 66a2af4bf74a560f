"""The demo from start to end, on every twentieth category."""

import json

from shortlist import demo


def test_the_demo_serves_its_model_and_adds_a_label_to_the_live_server(monkeypatch, capsys):
    some = dict(list(demo._categories().items())[::20])
    monkeypatch.setattr(demo, "_categories", lambda: some)
    monkeypatch.setattr(demo, "TEST_ROWS", 20)
    monkeypatch.setattr(demo, "TRAINING_ROWS", 100)

    demo.run_demo(None)

    before, after = capsys.readouterr().out.split("now at version 2:\n")
    assert "through Triton" in before and before.count("truth") == demo.SHOWN_ROWS
    assert after.splitlines()[1].endswith(f"{demo.NEW_LABEL}  {demo.NEW_TEXT}")
    lines = before.splitlines()
    at = next(at for at, line in enumerate(lines) if line.startswith("$ curl "))
    labels = json.loads(lines[at + 1])["labels"]
    assert labels == [line.split()[1] for line in lines[at - 5 : at - 2]]
    assert {label[0] for label in labels} == {"I"}
    code, found = lines[lines.index("Two typos, and a code:") + 5 :][:2]
    assert found.split()[1] == code.upper()
