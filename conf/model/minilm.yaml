name: minilm
source: huggingface
takes: [text]
fine_tune: true  # it has no head, so it needs a dataset with a training recipe
checkpoint: sentence-transformers/all-MiniLM-L6-v2
max_tokens: 64
