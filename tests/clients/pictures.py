"""SmolVLM's real checkpoint, through OpenAI's SDK: `make test-pictures`."""

import base64
import io

import openai
import pytest
from harness import Server
from PIL import Image, ImageDraw

MODEL = "HuggingFaceTB/SmolVLM-256M-Instruct"


@pytest.fixture(scope="module")
def client():
    with Server(model=MODEL) as server:
        yield openai.OpenAI(base_url=f"{server.url}/v1", api_key="none", max_retries=0)
        assert server.restarts() == 0


def ask(client, image, question, **saving):
    file = io.BytesIO()
    image.save(file, **saving)
    url = "data:image/any;base64," + base64.b64encode(file.getvalue()).decode()
    parts = [{"type": "image_url", "image_url": {"url": url}}, {"type": "text", "text": question}]
    return client.chat.completions.create(
        model=MODEL, messages=[{"role": "user", "content": parts}], max_tokens=48, temperature=0
    )


def test_it_describes_a_drawing(client):
    image = Image.new("RGB", (640, 320), "white")
    ImageDraw.Draw(image).ellipse((200, 40, 440, 280), "red")
    for question, word in [("Describe this drawing.", "circle"), ("What colour is it?", "red")]:
        assert word in ask(client, image, question, format="PNG").choices[0].message.content.lower()


def test_it_reads_a_phones_photograph_upright(client):
    image = Image.new("RGB", (4000, 1000), "white")
    ImageDraw.Draw(image).text((2000, 500), "HARBOUR", "black", anchor="mm", font_size=600)
    exif = Image.Exif()
    exif[0x112] = 6
    stored = image.transpose(Image.Transpose.ROTATE_90)
    reply = ask(client, stored, "What word is written here?", format="JPEG", exif=exif)
    assert "harbour" in reply.choices[0].message.content.lower()
