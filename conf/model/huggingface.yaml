name: huggingface
source: huggingface
takes: [picture, text]
fine_tune: false
checkpoint: null  # a hub id or a folder
max_tokens: 128
