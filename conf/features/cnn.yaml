_target_: gpubof.CNN
model: facebook/dinov2-small  # a Hugging Face name or a local folder
side: 224
precision: auto  # the quickest that is safe; or float32, bfloat16_linear, int8_linear, float16, bfloat16
