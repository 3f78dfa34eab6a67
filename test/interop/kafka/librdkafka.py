"""A round (see rounds.ts) with confluent-kafka. Its group rebalances cooperatively."""

import os
import sys
import time

from confluent_kafka import OFFSET_BEGINNING, Consumer, KafkaException, Producer, TopicPartition

bootstrap, topic, ours, ours_count, codecs = sys.argv[1:]
codecs = codecs.split(",")
common = {"bootstrap.servers": bootstrap}
if "KAFKA_TOKEN" in os.environ:
    common |= {
        "security.protocol": "SASL_SSL",
        "ssl.ca.location": os.environ["KAFKA_CA"],
        "sasl.mechanism": "OAUTHBEARER",
        "oauth_cb": lambda _settings: (os.environ["KAFKA_TOKEN"], time.time() + 3600),
    }


def hexed(data):
    return "-" if data is None else data.hex()


def read(reader, consumer):
    messages = consumer.consume(100, 0.05)
    for m in messages:
        if m.error():
            raise KafkaException(m.error())
        headers = ",".join(f"{name}={hexed(value)}" for name, value in m.headers() or [])
        print(reader, m.partition(), m.offset(), m.timestamp()[1], hexed(m.key()), hexed(m.value()), headers)
    return len(messages)


def read_alone(reader, name, wanted):
    consumer = Consumer({**common, "group.id": "unused", "enable.auto.commit": False})
    # The token is asked for only during a poll.
    consumer.poll(0)
    partitions = consumer.list_topics(name).topics[name].partitions
    consumer.assign([TopicPartition(name, partition, OFFSET_BEGINNING) for partition in partitions])
    while wanted > 0:
        wanted -= read(reader, consumer)
    consumer.close()


def delivered(error, _message):
    if error:
        raise KafkaException(error)


settings = {
    **common,
    "group.id": topic,
    "auto.offset.reset": "earliest",
    "partition.assignment.strategy": "cooperative-sticky",
    "heartbeat.interval.ms": 200,
}
pair = {name: Consumer(settings) for name in "ab"}
for member in pair.values():
    member.subscribe([topic])
while any(len(member.assignment()) != 2 for member in pair.values()):
    for name, member in pair.items():
        read(name, member)

for codec in codecs:
    producer = Producer({**common, "compression.type": codec, "enable.idempotence": True})
    for n in range(40):
        key = f"{codec}-{n}"
        headers = [("codec", codec), ("codec", "again")]
        producer.produce(topic, None if n % 10 == 9 else key * 50, key, headers=headers, on_delivery=delivered)
    producer.flush()

left = 40 * len(codecs)
while left > 0:
    left -= sum(read(name, member) for name, member in pair.items())
for member in pair.values():
    member.commit(asynchronous=False)
for member in pair.values():
    member.close()
read_alone("alone", topic, 40 * len(codecs))
read_alone("ours", ours, int(ours_count))
