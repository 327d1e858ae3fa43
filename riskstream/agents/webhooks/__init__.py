"""Webhooks: sending drift alerts, model events, cases and verdicts to HTTP endpoints.

Each webhook has a `WebhookSender` in every archiving process, and the one that holds its lease
works. A `Feed` for each kind of event reads Kafka into the webhook's `Outbox`, and the sender posts
what is due there to the `Endpoint`. Webhooks share nothing, so none can hold up another.

Start reading at `sender.py`.
"""
