from tilewright.cli import main


def test_a_module_gets_its_own_options(command):
    assert "pytest" in command("run", "-m", "pytest", "--version").stdout


def test_a_compile_error_shows_only_the_users_frames(tmp_path, command):
    (script := tmp_path / "bad.py").write_text("import tilelang.language as T\n@T.prim_func\ndef main(A): pass\n")
    ran = command("run", script, code=1)
    assert ran.stderr.count("File ") == 1
    assert "CompileError: The parameter `A` needs a type" in ran.stderr


def test_a_missing_script_is_named(capsys):
    assert main(["run", "no_such_file.py"]) == 2
    assert "no_such_file.py" in capsys.readouterr().err
