name: distilbert
source: huggingface
takes: [text]
fine_tune: false
checkpoint: distilbert/distilbert-base-uncased-finetuned-sst-2-english
max_tokens: 128
