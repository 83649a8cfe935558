"""Tests the limits on `${...}` references."""


def test_a_secret_file_has_a_size_limit(load, load_error, tmp_path):
    text = "kafka: {sasl.password: '${file:secret}'}"
    (tmp_path / "secret").write_text("a" * 2**20)
    assert len(load(text).kafka.shared["sasl.password"]) == 2**20
    (tmp_path / "secret").write_text("a" * (2**20 + 1))
    assert "kafka.sasl.password: secret is larger than the limit of 1 MiB" in load_error(text)


def test_all_references_together_have_a_size_limit(load_error, tmp_path):
    (tmp_path / "secret").write_text("a" * 2**20)
    assert "limit of 16 MiB" in load_error("schema: " + "${file:secret}" * 50_000)


def test_a_long_run_of_unclosed_references_is_kept_as_it_is(load):
    assert load("schema: " + "${" * 400_000).schema_file == "${" * 400_000
