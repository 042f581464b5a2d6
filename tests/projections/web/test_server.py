import http.client

import httpx
import pytest

from events.errors import BadInput
from projections.web.routes import Site, json_response, untrusted_file, url
from projections.web.server import LARGEST_BODY, listening


def refuse(request):
    raise BadInput("<b>no</b>")


@pytest.fixture(scope="module")
def client():
    site = Site()
    site.get("/echo/{word}", lambda request, word: json_response([word, dict(request.query)]))
    site.post("/form", lambda request: json_response(dict(request.form)))
    site.get("/refuse", refuse)
    site.get("/file", lambda request: untrusted_file(b"<svg onload=alert(1)>", 'a"\r\nX: y.svg'))
    with (
        listening(site, 0, "https://Study.example.org:443/") as address,
        httpx.Client(base_url=address, trust_env=False) as client,
    ):
        yield client


def test_any_text_survives_a_path_a_query_and_a_form(client):
    text = "a/b c?#%&é+"
    assert client.get(url("echo", text, q=text)).json() == [text, {"q": text}]
    assert client.post("/form", data={"q": text, "empty": ""}).json() == {"q": text, "empty": ""}


@pytest.mark.parametrize(
    ("headers", "status"),
    [
        ({"Host": "localhost:9000", "Origin": "http://localhost:9000"}, 200),
        ({"Host": "study.example.org", "Origin": "https://study.example.org"}, 200),
        ({"Origin": "https://study.example.org"}, 200),
        ({"Host": "other.example"}, 403),
        ({"Host": "localhost.other.example"}, 403),
        ({"Origin": "http://other.example"}, 403),
        ({"Origin": "http://localhost:1"}, 403),
        ({"Origin": "null"}, 403),
        ({"Sec-Fetch-Site": "cross-site", "Sec-Fetch-Dest": "image"}, 403),
    ],
)
def test_other_hosts_and_origins_are_refused(client, headers, status):
    assert client.get("/echo/x", headers=headers).status_code == status
    assert client.post("/form", headers=headers).status_code == status


def test_a_link_from_another_site_opens_but_its_form_does_not_post(client):
    headers = {"Sec-Fetch-Site": "cross-site", "Sec-Fetch-Dest": "document"}
    assert client.get("/echo/x", headers=headers).status_code == 200
    assert client.post("/form", headers=headers).status_code == 403


def test_errors_are_pages_of_text(client):
    answer = client.get("/refuse")
    assert answer.status_code == 400 and "&lt;b&gt;no" in answer.text
    assert "default-src 'none'" in answer.headers["Content-Security-Policy"]
    assert client.get("/static/..%2Fserver.py").status_code == 404
    assert client.post("/form", content=b"x" * (LARGEST_BODY // 2)).status_code == 200


def test_a_large_request_is_refused_unread(client):
    connection = http.client.HTTPConnection(client.base_url.host, client.base_url.port)
    connection.request("POST", "/form", headers={"Content-Length": str(LARGEST_BODY + 1)})
    assert connection.getresponse().status == 413
    connection.close()


def test_a_file_that_is_no_raster_image_is_only_downloaded(client):
    headers = client.get("/file").headers
    assert headers["Content-Type"] == "application/octet-stream"
    assert headers["Content-Disposition"].startswith("attachment") and "X" not in headers


def test_a_port_that_cannot_be_used_is_a_clear_error(client):
    for port in (client.base_url.port, 70000):
        with pytest.raises(BadInput, match=f"Port {port} cannot be used"), listening(Site(), port):
            pass
