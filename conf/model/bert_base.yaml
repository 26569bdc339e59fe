name: bert_base
source: huggingface
takes: [text]
fine_tune: true  # on datasets that have a training recipe
checkpoint: google-bert/bert-base-uncased
max_tokens: 128
