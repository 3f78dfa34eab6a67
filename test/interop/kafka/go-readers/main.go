// Reads partition 0 of a topic from its start with one of three clients, and prints each record's offset and key.
// It runs until it is killed. Arguments: the client, the broker's address, the topic.
package main

import (
	"context"
	"fmt"
	"os"

	"github.com/IBM/sarama"
	kafkago "github.com/segmentio/kafka-go"
	"github.com/twmb/franz-go/pkg/kgo"
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func main() {
	brokers, topic, ctx := []string{os.Args[2]}, os.Args[3], context.Background()
	show := func(offset int64, key []byte) { fmt.Println(offset, string(key)) }
	switch os.Args[1] {
	case "franz-go":
		client := must(kgo.NewClient(kgo.SeedBrokers(brokers...), kgo.ConsumeTopics(topic)))
		for {
			fetches := client.PollFetches(ctx)
			for _, record := range must(fetches.Records(), fetches.Err()) {
				show(record.Offset, record.Key)
			}
		}
	case "kafka-go":
		reader := kafkago.NewReader(kafkago.ReaderConfig{Brokers: brokers, Topic: topic, MaxWait: 2e9})
		for {
			message := must(reader.ReadMessage(ctx))
			show(message.Offset, message.Key)
		}
	case "sarama":
		consumer := must(sarama.NewConsumer(brokers, sarama.NewConfig()))
		for message := range must(consumer.ConsumePartition(topic, 0, sarama.OffsetOldest)).Messages() {
			show(message.Offset, message.Key)
		}
	}
}
