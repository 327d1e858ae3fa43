import asyncio
from contextlib import closing

from riskstream.streams.producer.publisher import Publisher
from riskstream.streams.reader import TopicReader


def test_urgent_records_keep_their_order_whether_they_are_few_or_many(deployment, services):
    deployment.create_topics("urgent")
    topic = deployment.topic("urgent")

    async def publish():
        receipts, count = [], 0
        with closing(Publisher(services.kafka, is_prompt=True)) as publisher:
            for first, second in [(50, 1), (1, 50)] * 3:
                for size in (first, second, first):
                    records = [(topic, b"key", b"%d" % (count + n)) for n in range(size)]
                    receipts.append(await publisher.publish(records, is_urgent=True))
                    count += size
                await asyncio.gather(*receipts)
        return count

    count = asyncio.run(publish())
    with closing(TopicReader(services.kafka, topic)) as reader:
        assert [int(own.value()) for part in reader.backlog() for own in part] == [*range(count)]
