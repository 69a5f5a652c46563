import pytest

from freshrec.pipeline.errors import FreshrecError
from freshrec.pipeline.settings import load_settings


@pytest.fixture(autouse=True)
def _in_a_pod(monkeypatch, tmp_path):
    """With the variables that Kubernetes sets for Services named freshrec and freshrec-db."""
    monkeypatch.chdir(tmp_path)
    for service, port in {"FRESHREC": 80, "FRESHREC_DB": 5432}.items():
        address, link = f"tcp://127.0.0.1:{port}", f"PORT_{port}_TCP"
        variables = {"SERVICE_HOST": "127.0.0.1", "SERVICE_PORT": port, "SERVICE_PORT_MAIN": port, "PORT": address}
        variables |= {link: address, f"{link}_PROTO": "tcp", f"{link}_PORT": port, f"{link}_ADDR": "127.0.0.1"}
        for name, value in variables.items():
            monkeypatch.setenv(f"{service}_{name}", str(value))


def test_a_services_variables_are_not_settings(monkeypatch, tmp_path):
    assert load_settings().replace(window="2h").port == 8000
    (tmp_path / "freshrec.toml").write_text("port = 8001")
    assert load_settings().port == 8001
    monkeypatch.setenv("FRESHREC_PORT", "8002")
    assert load_settings().port == 8002


@pytest.mark.parametrize(
    ("name", "value", "message"),
    [
        ("FRESHREC_WINDWO", "1h", "did you mean window"),
        ("FRESHREC_SERVE_PORT", "9000", "no such setting"),
        ("FRESHREC_HTTP_SERVICE_PORT", "9000", "no such setting"),
        ("FRESHREC_PORT", "eighty", "Setting port"),
    ],
)
def test_a_mistyped_setting_is_still_caught(monkeypatch, name, value, message):
    monkeypatch.setenv(name, value)
    with pytest.raises(FreshrecError, match=message):
        load_settings()
