package kvtransfer

import (
	"bufio"
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"slices"
	"strconv"
	"testing"
	"time"
)

const senderProcess = "KVTRANSFER_BENCH_SENDER"

// BenchmarkBesidePlainTCP moves a prompt's KV from another process, in rounds that alternate
// with one write and one read of the same memory on a bare connection.
func BenchmarkBesidePlainTCP(b *testing.B) {
	for name, s := range map[string]shape{
		"SmolLM2-135M_1024_tokens": {layers: 30, pages: 64, pageBytes: 12 << 10},
		"Llama-8B_2048_tokens":     {layers: 32, pages: 128, pageBytes: 64 << 10},
	} {
		b.Run(name, func(b *testing.B) {
			if os.Getenv(senderProcess) != "" {
				serveRounds(b, filled(config(s)))
				return
			}
			cfg := config(s)
			receiver, pool := startReceiver(b, cfg), cfg.Groups[0].Memory.(*memory).data
			peer, plain := startSenderProcess(b)
			var ours, theirs, ratios []float64
			for round := 0; b.Loop(); round++ {
				theirs = append(theirs, speed(b, len(pool), func() error {
					if _, err := plain.Write([]byte{0}); err != nil {
						return err
					}
					_, err := io.ReadFull(plain, pool)
					return err
				}))
				ours = append(ours, speed(b, len(pool), func() error {
					_, err := receive(b.Context(), receiver, peer, strconv.Itoa(round), run(0, s.pages))
					return err
				}))
				ratios = append(ratios, ours[round]/theirs[round])
			}
			b.ReportMetric(median(ours), "GB/s")
			b.ReportMetric(median(theirs), "plain-GB/s")
			b.ReportMetric(median(ratios), "of-plain")
			b.ReportMetric(0, "ns/op")
		})
	}
}

func startSenderProcess(b *testing.B) (Peer, net.Conn) {
	child := exec.CommandContext(b.Context(), os.Args[0], "-test.run=^$", "-test.bench="+b.Name(), "-test.benchtime=1x")
	child.Env = append(os.Environ(), senderProcess+"=1")
	addresses, err := child.StderrPipe()
	if err == nil {
		err = child.Start()
	}
	if err != nil {
		b.Fatal(err)
	}
	b.Cleanup(func() { _ = child.Wait() })
	var peer Peer
	var plainAddress string
	if _, err := fmt.Fscanln(bufio.NewReader(addresses), &peer.Address, &peer.KVAddress, &plainAddress); err != nil {
		b.Fatal(err)
	}
	plain, err := net.Dial("tcp", plainAddress)
	if err != nil {
		b.Fatal(err)
	}
	b.Cleanup(func() { _ = plain.Close() })
	return peer, plain
}

func serveRounds(b *testing.B, cfg Config) {
	sender, peer := startSender(b, cfg)
	listener := listen(b)
	defer listener.Close()
	fmt.Fprintln(os.Stderr, peer.Address, peer.KVAddress, listener.Addr())
	plain, err := listener.Accept()
	for round := 0; err == nil; round++ {
		if _, err = plain.Read(make([]byte, 1)); err == nil {
			_, err = plain.Write(cfg.Groups[0].Memory.(*memory).data)
		}
		if err == nil {
			_, err = sendAll(b.Context(), sender, strconv.Itoa(round))
		}
	}
}

func speed(b *testing.B, bytes int, move func() error) float64 {
	began := time.Now()
	if err := move(); err != nil {
		b.Fatal(err)
	}
	return float64(bytes) / float64(time.Since(began).Nanoseconds())
}

func median(values []float64) float64 { return slices.Sorted(slices.Values(values))[len(values)/2] }
