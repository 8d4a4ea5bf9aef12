import json

import numpy as np
import pytest
from PIL import Image
from python_support import FIXTURES, greedy

from relight import LLM

SMOL = FIXTURES / "seeing-smolvlm"
PICTURES = FIXTURES / "pictures"
PROMPT = "user:<image>What is it?\nassistant:"


@pytest.fixture(scope="module")
def llm():
    with LLM(SMOL, dtype="float32", limit_mm_per_prompt={"image": 2}) as llm:
        yield llm


def answer(llm, picture, **prompt):
    given = (prompt or {"prompt": PROMPT}) | {"multi_modal_data": {"image": picture}}
    (output,) = llm.generate(given, greedy(6, allowed_token_ids=list(range(384))), use_tqdm=False)
    return output.prompt_token_ids, output.outputs[0].token_ids


def test_every_form_of_a_picture_gives_transformers_answer(llm):
    chat = json.loads((SMOL / "expected.json").read_text())["chats"][0]
    expected = chat["prompt"], chat["reply"]
    image = Image.open(PICTURES / "wide.png")
    pixels = np.asarray(image)
    for form in (
        image,
        [image],
        pixels,
        pixels.transpose(2, 0, 1),
        (PICTURES / "wide.png").read_bytes(),
    ):
        assert answer(llm, form) == expected
    assert answer(llm, image, prompt_token_ids=llm.get_tokenizer().encode(PROMPT)) == expected

    parts = [{"type": "image_pil", "image_pil": image}, {"type": "text", "text": "What is it?"}]
    (output,) = llm.chat([{"role": "user", "content": parts}], greedy(1), use_tqdm=False)
    assert output.prompt_token_ids == chat["prompt"]


def test_an_image_keeps_its_turn_and_its_transparency(llm):
    for name in ("turned-6.png", "palette-clear.png", "alpha.webp"):
        assert answer(llm, Image.open(PICTURES / name)) == answer(
            llm, (PICTURES / name).read_bytes()
        )


def test_what_cannot_be_shown_is_refused(llm):
    image = Image.open(PICTURES / "plain.png")
    with pytest.raises(ValueError, match="one <image> for each picture, but it has 1 for 2"):
        answer(llm, [image, image])
    with pytest.raises(ValueError, match="Embeddings are not supported"):
        answer(llm, np.zeros((4, 32), np.float32))
