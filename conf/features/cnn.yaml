_target_: gpubof.CNN
model: facebook/dinov2-small  # a Hugging Face name or a local folder
side: 224
precision: auto  # float16 if fitted on a GPU, else float32; or float32, float16, bfloat16
