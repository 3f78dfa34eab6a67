"""Commits, aborts and is fenced, as transactions.test.ts describes. Prints what it saw."""

import sys

from confluent_kafka import OFFSET_BEGINNING, Consumer, KafkaException, Producer, TopicPartition

bootstrap, topic = sys.argv[1:]


def started():
    producer = Producer({"bootstrap.servers": bootstrap, "transactional.id": topic})
    producer.init_transactions()
    return producer


def consumer(level):
    settings = {"group.id": topic, "enable.auto.commit": False, "isolation.level": level}
    return Consumer({"bootstrap.servers": bootstrap, **settings})


group = consumer("read_committed")


def write(producer, value, offset):
    producer.begin_transaction()
    for partition in range(2):
        producer.produce(topic, value, partition=partition)
    producer.flush()
    producer.send_offsets_to_transaction([TopicPartition(topic, 0, offset)], group.consumer_group_metadata())


first = started()
write(first, "committed", 1)
first.commit_transaction()
write(first, "aborted", 2)
first.abort_transaction()
write(first, "fenced", 3)
second = started()
try:
    first.commit_transaction()
except KafkaException as error:
    print("refusal", error.args[0].name())
print("offset", group.committed([TopicPartition(topic, 0)])[0].offset)
write(second, "last", 4)
second.commit_transaction()

for level in ["read_committed", "read_uncommitted"]:
    reader = consumer(level)
    reader.assign([TopicPartition(topic, 1, OFFSET_BEGINNING)])
    values = []
    while "last" not in values:
        values.append(reader.poll().value().decode())
    print(level, *values)
