// Trying a prompt.

const REPLY_TOKENS = 512;

// `model` is the one that the page shows, and `request` aborts the reply that is under way.
const trial = { model: null, request: null };

function offerPrompt(model) {
  trial.model = model;
  $("try").hidden = !model?.generates;
}

async function generate({ model, chats, max_model_len: context }, content, signal) {
  const body = JSON.stringify({
    model,
    ...(chats ? { messages: [{ role: "user", content }] } : { prompt: content }),
    max_tokens: Math.min(REPLY_TOKENS, context || REPLY_TOKENS),
    stream: true,
    stream_options: { include_usage: true },
  });
  const start = performance.now();
  const reply = await call(chats ? "/v1/chat/completions" : "/v1/completions", { method: "POST", body, signal });
  let ending = "";
  for await (const { choices: [choice], usage } of events(reply)) {
    if (choice?.delta?.reasoning) $("reasoning").append(choice.delta.reasoning);
    const text = choice?.delta?.content ?? choice?.text;
    if (text) $("reply").append(text);
    if (choice?.finish_reason === "length") ending = ", cut at the limit";
    if (usage) {
      const seconds = (performance.now() - start) / 1000;
      $("timing").textContent = `${plural(usage.completion_tokens, "token")} in ${duration(seconds)}${ending}`;
    }
  }
}

async function send() {
  if (trial.request || !$("try").reportValidity()) return;
  trial.request = new AbortController();
  for (const id of ["reasoning", "reply", "reply-error", "timing"]) $(id).replaceChildren();
  $("send").textContent = "Stop";
  try {
    await generate(trial.model, $("prompt").value, trial.request.signal);
  } catch (error) {
    if (!trial.request.signal.aborted) $("reply-error").textContent = error.message;
  }
  trial.request = null;
  $("send").textContent = "Send";
}

// One button does both, since one that is hidden or disabled loses the focus.
$("send").onclick = () => (trial.request ? trial.request.abort() : send());

$("prompt").onkeydown = (event) => {
  if (event.key !== "Enter" || event.shiftKey || event.isComposing) return;
  event.preventDefault();
  send();
};
