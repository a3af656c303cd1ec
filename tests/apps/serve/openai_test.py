"""The official client against `engine serve`. Usage: openai_test.py ENGINE"""

import json
import subprocess
import sys
import unittest
from pathlib import Path

import openai

ENGINE = sys.argv.pop(1)
FOLDER = Path(__file__).resolve().parents[2] / "fixtures/models/granitemoe"
ON_CPU = ["--device", "cpu", "--dtype", "f32", "--threads", "1"]
QUESTION = "Is the tea still hot?"
GREEDY = {"model": "granitemoe", "temperature": 0, "max_tokens": 12}
CHAT = GREEDY | {"messages": [{"role": "user", "content": QUESTION}]}
COMPLETION = GREEDY | {"prompt": QUESTION}


def generate(*options):
    command = [ENGINE, "generate", FOLDER, "-p", QUESTION, "--max-tokens", "12", "--json"]
    return json.loads(subprocess.check_output([*command, *ON_CPU, *options]))


class OfficialClient(unittest.TestCase):
    @classmethod
    def setUpClass(cls):
        command = [ENGINE, "serve", FOLDER, "--port", "0", "--api-key", "sesame", *ON_CPU]
        server = cls.enterClassContext(subprocess.Popen(command, stdout=subprocess.PIPE, text=True))
        cls.addClassCleanup(server.terminate)
        client = openai.OpenAI(
            base_url=server.stdout.readline().split()[-1] + "/v1",
            api_key="sesame",
            max_retries=0,
            http_client=openai.DefaultHttpxClient(trust_env=False),  # No proxy.
            _strict_response_validation=True,
        )
        cls.client = cls.enterClassContext(client)
        cls.chat = client.chat.completions

    def test_models(self):
        self.assertEqual([model.id for model in self.client.models.list()], ["granitemoe"])
        self.assertEqual(self.client.models.retrieve("granitemoe").object, "model")

    def test_chat_gives_what_generate_gives(self):
        expected = generate()
        answer = self.chat.create(**CHAT)
        self.assertEqual(answer.choices[0].message.content, expected["text"])
        self.assertEqual(answer.choices[0].finish_reason, expected["finish_reason"])
        self.assertEqual(answer.usage.prompt_tokens, len(expected["prompt_ids"]))
        self.assertEqual(answer.usage.completion_tokens, len(expected["generated_ids"]))

    def test_a_seed_gives_what_generate_gives(self):
        expected = generate("--raw", "--temperature", "1.5", "--top-p", "0.9", "--seed", "7")
        sampled = COMPLETION | {"temperature": 1.5, "top_p": 0.9, "seed": 7, "n": 3}
        texts = [choice.text for choice in self.client.completions.create(**sampled).choices]
        self.assertEqual(texts[0], expected["text"])
        self.assertEqual(len(set(texts)), 3)

    def test_a_streamed_chat_adds_up_to_the_whole(self):
        request = CHAT | {"n": 2, "temperature": 1, "seed": 1, "logprobs": True, "top_logprobs": 2}
        whole = self.chat.create(**request)
        with self.chat.stream(**request, stream_options={"include_usage": True}) as stream:
            for _ in stream:
                pass
            streamed = stream.current_completion_snapshot
        self.assertEqual(streamed.usage.total_tokens, whole.usage.total_tokens)
        for got, expected in zip(streamed.choices, whole.choices, strict=True):
            self.assertEqual(got.message.role, "assistant")
            self.assertEqual(got.message.content, expected.message.content)
            self.assertEqual(got.finish_reason, expected.finish_reason)
            for a, b in zip(got.logprobs.content, expected.logprobs.content, strict=True):
                self.assertEqual((a.token, a.bytes, len(a.top_logprobs)), (b.token, b.bytes, 2))
                self.assertAlmostEqual(a.logprob, b.logprob, places=3)

    def test_a_streamed_completion_ends_at_a_stop_string(self):
        text = self.client.completions.create(**COMPLETION).choices[0].text
        stop = text[4:7]
        # The client's own type of a chunk wrongly requires a finish reason.
        lenient = self.client.with_options()
        lenient._strict_response_validation = False
        chunks = list(lenient.completions.create(**COMPLETION, stop=[stop], stream=True))
        self.assertEqual("".join(c.choices[0].text for c in chunks), text[: text.index(stop)])
        reasons = [chunk.choices[0].finish_reason for chunk in chunks]
        self.assertEqual(reasons, [None] * (len(chunks) - 1) + ["stop"])

    def test_an_answer_can_be_sent_back_and_is_cached(self):
        first = self.chat.create(**CHAT)
        messages = [*CHAT["messages"], first.choices[0].message, {"role": "user", "content": "So?"}]
        second = self.chat.create(**CHAT | {"messages": messages})
        cached = second.usage.prompt_tokens_details.cached_tokens
        self.assertGreaterEqual(cached, first.usage.prompt_tokens // 16 * 16)
        self.assertGreater(cached, 0)

    def test_errors_become_the_client_s_exceptions(self):
        with self.assertRaises(openai.BadRequestError) as refused:
            self.chat.create(**CHAT, frequency_penalty=0.5)
        self.assertEqual(refused.exception.param, "frequency_penalty")
        with self.assertRaises(openai.BadRequestError) as refused:
            self.chat.create(**CHAT | {"max_tokens": 600}, stream=True)
        self.assertEqual(refused.exception.code, "context_length_exceeded")
        with self.assertRaises(openai.NotFoundError):
            self.chat.create(**CHAT | {"model": "another"})
        with self.assertRaises(openai.AuthenticationError):
            self.client.with_options(api_key="barley").models.list()


if __name__ == "__main__":
    unittest.main()
