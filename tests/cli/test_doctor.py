from tilewright.cli import main


def test_the_doctor_says_what_is_wrong(capsys, monkeypatch):
    assert main(["doctor"]) == 0
    monkeypatch.setenv("TILEWRIGHT_CHIP", "910Z")
    assert main(["doctor"]) == 1
    assert "PROBLEM Chip" in capsys.readouterr().out
