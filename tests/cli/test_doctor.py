from tilewright.cli import main


def test_the_doctor_says_what_is_wrong(capsys, monkeypatch):
    assert main(["doctor"]) == 0
    monkeypatch.setenv("TILEWRIGHT_CHIP", "910Z")
    assert main(["doctor"]) == 1
    assert "PROBLEM Chip" in capsys.readouterr().out


def test_the_doctor_checks_canns_release(card, capsys, monkeypatch):
    assert main(["doctor"]) == 0
    assert "a Graph Engine operator needs 9.1" in capsys.readouterr().out
    monkeypatch.setenv("TILEWRIGHT_CHIP", "950")
    assert main(["doctor"]) == 1
    assert "Ascend950PR_9589 needs CANN 9.0 or later" in capsys.readouterr().out
