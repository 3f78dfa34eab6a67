// A round (see rounds.ts) with franz-go.
package main

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"encoding/hex"
	"fmt"
	"os"
	"strconv"
	"strings"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/sasl/oauth"
)

var codecs = map[string]kgo.CompressionCodec{
	"none": kgo.NoCompression(), "gzip": kgo.GzipCompression(), "snappy": kgo.SnappyCompression(),
	"lz4": kgo.Lz4Compression(), "zstd": kgo.ZstdCompression(),
}

func must(err error) {
	if err != nil {
		panic(err)
	}
}

func client(options ...kgo.Opt) *kgo.Client {
	if token := os.Getenv("KAFKA_TOKEN"); token != "" {
		ca, err := os.ReadFile(os.Getenv("KAFKA_CA"))
		must(err)
		roots := x509.NewCertPool()
		roots.AppendCertsFromPEM(ca)
		options = append(options, kgo.DialTLSConfig(&tls.Config{RootCAs: roots}), kgo.SASL(oauth.Auth{Token: token}.AsMechanism()))
	}
	made, err := kgo.NewClient(append(options, kgo.SeedBrokers(strings.Split(os.Args[1], ",")...))...)
	must(err)
	return made
}

func hexed(data []byte) string {
	if data == nil {
		return "-"
	}
	return hex.EncodeToString(data)
}

func read(reader string, from *kgo.Client) int {
	ctx, cancel := context.WithTimeout(context.Background(), 50*time.Millisecond)
	defer cancel()
	fetches := from.PollFetches(ctx)
	fetches.EachError(func(_ string, _ int32, err error) {
		if err != context.DeadlineExceeded {
			panic(err)
		}
	})
	for _, r := range fetches.Records() {
		var headers []string
		for _, header := range r.Headers {
			headers = append(headers, header.Key+"="+hexed(header.Value))
		}
		fmt.Println(reader, r.Partition, r.Offset, r.Timestamp.UnixMilli(), hexed(r.Key), hexed(r.Value), strings.Join(headers, ","))
	}
	return fetches.NumRecords()
}

func readAlone(reader, topic string, wanted int) {
	consumer := client(kgo.ConsumeTopics(topic))
	defer consumer.Close()
	for wanted > 0 {
		wanted -= read(reader, consumer)
	}
}

func member(topic string, owned *atomic.Int32) *kgo.Client {
	count := func(sign int) func(context.Context, *kgo.Client, map[string][]int32) {
		return func(_ context.Context, _ *kgo.Client, changed map[string][]int32) {
			owned.Add(int32(sign * len(changed[topic])))
		}
	}
	return client(kgo.ConsumerGroup(topic), kgo.ConsumeTopics(topic), kgo.HeartbeatInterval(200*time.Millisecond),
		kgo.OnPartitionsAssigned(count(1)), kgo.OnPartitionsRevoked(count(-1)))
}

func main() {
	topic, ours, names := os.Args[2], os.Args[3], strings.Split(os.Args[5], ",")
	oursCount, err := strconv.Atoi(os.Args[4])
	must(err)

	var ownedByA, ownedByB atomic.Int32
	a, b := member(topic, &ownedByA), member(topic, &ownedByB)
	for ownedByA.Load() != 2 || ownedByB.Load() != 2 {
		read("a", a)
		read("b", b)
	}
	for _, name := range names {
		producer := client(kgo.ProducerBatchCompression(codecs[name]))
		var records []*kgo.Record
		for n := range 40 {
			key := fmt.Sprintf("%s-%d", name, n)
			headers := []kgo.RecordHeader{{Key: "codec", Value: []byte(name)}, {Key: "codec", Value: []byte("again")}}
			record := &kgo.Record{Topic: topic, Key: []byte(key), Headers: headers}
			if n%10 != 9 {
				record.Value = []byte(strings.Repeat(key, 50))
			}
			records = append(records, record)
		}
		must(producer.ProduceSync(context.Background(), records...).FirstErr())
		producer.Close()
	}
	for left := 40 * len(names); left > 0; {
		left -= read("a", a) + read("b", b)
	}
	must(a.CommitUncommittedOffsets(context.Background()))
	must(b.CommitUncommittedOffsets(context.Background()))
	a.Close()
	b.Close()
	readAlone("alone", topic, 40*len(names))
	readAlone("ours", ours, oursCount)
}
