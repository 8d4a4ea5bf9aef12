// Calls to the server. Each failure is an error whose message can be shown.

const KEY_ITEM = "relight-key";
// A proxy may drop a longer header, and the server would then seem to be down.
const LONGEST_KEY_BYTES = 4096;

class Refusal extends Error {
  constructor(status, message) {
    super(message);
    this.status = status;
  }
}

// Returns what is wrong with a key that no header could carry.
function keepKey(key) {
  const bytes = new TextEncoder().encode(key.trim());
  if (bytes.length > LONGEST_KEY_BYTES) return "That key is too long.";
  if (bytes.some((byte) => byte < 0x20 || byte === 0x7f)) return "That key holds a control character.";
  // A header holds bytes, one to a character.
  sessionStorage.setItem(KEY_ITEM, String.fromCharCode(...bytes));
  return "";
}

// Returns whether there was one.
function forgetKey() {
  const hadOne = sessionStorage.getItem(KEY_ITEM) !== null;
  sessionStorage.removeItem(KEY_ITEM);
  return hadOne;
}

async function call(path, options = {}) {
  const key = sessionStorage.getItem(KEY_ITEM);
  const headers = { "Content-Type": "application/json" };
  if (key) headers.Authorization = `Bearer ${key}`;
  const root = location.origin + location.pathname.replace(/\/$/, "");
  const reply = await fetch(root + path, { headers, cache: "no-store", ...options }).catch(() => {
    throw new Error("The server does not answer.");
  });
  if (reply.ok) return reply;
  const body = await reply.json().catch(() => null);
  throw new Refusal(reply.status, body?.error?.message ?? `The answer was HTTP ${reply.status}, perhaps from a proxy.`);
}

async function readJson(reply) {
  return reply.json().catch(() => {
    throw new Error("The answer was cut short, or is not Relight's.");
  });
}

async function* events(reply) {
  const reader = reply.body.pipeThrough(new TextDecoderStream()).getReader();
  const next = () => reader.read().catch(() => ({ done: true }));
  let unread = "";
  for (let piece = await next(); !piece.done; piece = await next()) {
    const lines = (unread + piece.value).split("\n");
    unread = lines.pop();
    for (const line of lines.filter((line) => line.startsWith("data: "))) {
      if (line === "data: [DONE]") return;
      const event = JSON.parse(line.slice("data: ".length));
      if (event.error) throw new Error(event.error.message);
      yield event;
    }
  }
  throw new Error("The connection closed before the reply ended.");
}
