name: bert
source: huggingface
takes: [text]
fine_tune: false
checkpoint: textattack/bert-base-uncased-imdb
max_tokens: 128
