# Gives Triton one NVIDIA GPU:
#   docker compose -f docker-compose.yml -f deploy/compose.gpu.yml up -d
services:
  triton:
    deploy:
      resources:
        reservations:
          devices:
            - driver: nvidia
              count: 1
              capabilities: [gpu]
