name: detailed
of: gradcam  # or fullgrad, centre
references: [mean, blur, light_blur]  # as in dcapm_plus
width: 0.035
