name: saliency
