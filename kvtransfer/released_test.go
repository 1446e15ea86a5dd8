package kvtransfer

import (
	"context"
	"encoding/binary"
	"encoding/hex"
	"hash/crc32"
	"io"
	"net"
	"strings"
	"testing"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/protobuf/proto"

	batonv1 "github.com/baton-serving/baton/proto/baton/v1"
)

// The frames of the attempt "a" as release 3e08e8c sends them. They never change: each end
// below faces a peer that knows only these bytes.
//
// The fields are kind, group, layer, first head, heads, 0, first page, pages, length, payload and checksum.
const (
	releasedPages     = "0100 0100 0200 0000 0200 0000 03000000 01000000 04000000 6b764b56 311578df"
	releasedHeartbeat = "0200 0000 0000 0000 0000 0000 00000000 00000000 00000000 be92573a"
	releasedEnd       = "0300 0000 0000 0000 0000 0000 00000000 00000000 05000000 0a0312012a 40adacba"
)

// releasedConfig has room for the page in releasedPages: page 3 of layer 2 of group 1.
func releasedConfig() (Config, []byte) {
	cfg := config(shape{1, 1, 4, 0}, shape{3, 4, 4, 0})
	return cfg, cfg.Groups[1].Memory.(*memory).page(2, 3)
}

// wire is a connection on which the test plays the released peer.
type wire struct {
	net.Conn
	t *testing.T
}

func newWire(t *testing.T, conn net.Conn, err error) wire {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { conn.Close() })
	_ = conn.SetDeadline(time.Now().Add(10 * time.Second))
	return wire{conn, t}
}

func (w wire) send(data string) {
	w.t.Helper()
	if _, err := io.WriteString(w, data); err != nil {
		w.t.Fatal(err)
	}
}

func (w wire) expect(want string) {
	w.t.Helper()
	got := make([]byte, len(want))
	if n, err := io.ReadFull(w, got); err != nil || string(got) != want {
		w.t.Fatalf("the KV port's bytes have changed: got %x (%v), want %x", got[:n], err, want)
	}
}

func frameBytes(fields string) string {
	data, err := hex.DecodeString(strings.ReplaceAll(fields, " ", ""))
	if err != nil {
		panic(err)
	}
	return string(data)
}

// fromLayer is the released frame of pages, moved to another layer and signed anew.
func fromLayer(layer byte) string {
	frame := []byte(frameBytes(releasedPages))
	frame = frame[:len(frame)-4]
	frame[4] = layer
	return string(binary.LittleEndian.AppendUint32(frame, crc32.Checksum(append([]byte("a"), frame...), crc32.MakeTable(crc32.Castagnoli))))
}

type fixedTicket struct {
	batonv1.UnimplementedTransferServiceServer
}

func (fixedTicket) Bootstrap(context.Context, *batonv1.BootstrapRequest) (*batonv1.BootstrapResponse, error) {
	return &batonv1.BootstrapResponse{Ticket: []byte("sixteen bytes...")}, nil
}

func TestReleasedFramesAreReceived(t *testing.T) {
	server, control, data := grpc.NewServer(), listen(t), listen(t)
	defer data.Close()
	batonv1.RegisterTransferServiceServer(server, fixedTicket{})
	go func() { _ = server.Serve(control) }()
	defer server.Stop()

	cfg, page := releasedConfig()
	receiver := startReceiver(t, cfg)
	var trailer *batonv1.TransferTrailer
	received := make(chan error, 1)
	go func() {
		var err error
		peer := Peer{ID: "p", Address: control.Addr().String(), KVAddress: data.Addr().String()}
		trailer, err = receive(t.Context(), receiver, peer, "a", Pages{}, run(3, 1))
		data.Close()
		received <- err
	}()
	conn, err := data.Accept()
	sender := newWire(t, conn, err)
	sender.expect("BKV1sixteen bytes...\x00")
	sender.send("A" + frameBytes(releasedHeartbeat) + fromLayer(0) + fromLayer(1) + frameBytes(releasedPages) + frameBytes(releasedEnd))
	sender.expect("PPPE")
	if err := <-received; err != nil || string(page) != "kvKV" || !proto.Equal(trailer.GetFirst(), &batonv1.AttemptEvent{Tokens: []int32{42}}) {
		t.Errorf("got the page %q, the trailer %v and the error %v", page, trailer, err)
	}
}

func TestReleasedFramesAreSent(t *testing.T) {
	cfg, page := releasedConfig()
	copy(page, "kvKV")
	sender, peer := startSender(t, cfg)
	out, err := sender.Expect(t.Context(), "a")
	if err != nil {
		t.Fatal(err)
	}
	defer out.Close()
	control, err := grpc.NewClient(peer.Address, grpc.WithTransportCredentials(insecure.NewCredentials()))
	if err != nil {
		t.Fatal(err)
	}
	defer control.Close()
	reply, err := batonv1.NewTransferServiceClient(control).Bootstrap(t.Context(), &batonv1.BootstrapRequest{
		AttemptId: "a", Fingerprint: cfg.Fingerprint, Stripes: 1, Wanted: []*batonv1.PageRange{{}, {First: 3, Count: 1}},
	})
	if err != nil || len(reply.GetTicket()) != 16 {
		t.Fatalf("got the ticket %x and the error %v", reply.GetTicket(), err)
	}
	sent := make(chan error, 1)
	go func() {
		err := out.AwaitHandshake()
		if err == nil {
			err = out.Send(1, 2, run(3, 1))
		}
		if err == nil {
			_, err = out.Finish(&batonv1.AttemptEvent{Tokens: []int32{42}})
		}
		sent <- err
	}()
	conn, err := net.Dial("tcp", peer.KVAddress)
	receiver := newWire(t, conn, err)
	receiver.send("BKV1" + string(reply.GetTicket()) + "\x00")
	receiver.expect("A" + frameBytes(releasedPages))
	receiver.send(".P")
	// The last frame's length and payload vary with the transfer's time.
	receiver.expect(frameBytes(releasedEnd)[:20])
	receiver.send("E")
	if err := <-sent; err != nil {
		t.Error(err)
	}
}
