# Each key is a flag of `relight serve`.
model: HuggingFaceTB/SmolLM2-135M-Instruct
host: 127.0.0.1
port: 8000
