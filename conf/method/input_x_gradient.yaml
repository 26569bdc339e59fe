name: input_x_gradient
