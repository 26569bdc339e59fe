name: bert_large
source: huggingface
takes: [text]
fine_tune: false
checkpoint: jigarcpatel/fine-tuned-bert-large-uncased-IMDb-dataset
max_tokens: 256
