package kvtransfer

import (
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

var errChecksum = errors.New("a frame failed its checksum")

// maxVectors is IOV_MAX on Linux and macOS.
const maxVectors = 1024

// frameReader reads frames straight into the memory it is given. It fails after a
// silence, and tells the sender that it is alive for as long as it reads.
type frameReader struct {
	conn    net.Conn
	raw     syscall.RawConn // nil under TLS
	seed    checksum
	silence time.Duration
	beat    time.Duration

	sum       checksum
	lastReply time.Time
	vectors   [][]byte
	header    [headerBytes]byte
	footer    [checksumBytes]byte
}

func newFrameReader(conn net.Conn, attempt string, cfg Config) *frameReader {
	r := &frameReader{conn: conn, seed: checksumOf(attempt), silence: cfg.Silence, beat: cfg.heartbeat(), lastReply: time.Now()}
	if tcp, ok := conn.(*net.TCPConn); ok {
		r.raw, _ = tcp.SyscallConn() // fails only for a nil connection
	}
	return r
}

// begin reads the next frame's header, which is not yet known to be intact.
func (r *frameReader) begin() (header, error) {
	r.sum = r.seed
	err := r.payload([][]byte{r.header[:]})
	return decodeHeader(&r.header), err
}

// payload fills regions with the next part of the frame.
func (r *frameReader) payload(regions [][]byte) error {
	r.vectors = append(r.vectors[:0], regions...)
	for unfilled := r.consume(r.vectors, 0); len(unfilled) > 0; {
		n, err := r.awaitSome(unfilled)
		if err != nil {
			return err
		}
		unfilled = r.consume(unfilled, n)
	}
	return nil
}

// end checks the frame.
func (r *frameReader) end() error {
	want := r.sum
	if err := r.payload([][]byte{r.footer[:]}); err != nil {
		return err
	}
	if checksum(binary.LittleEndian.Uint32(r.footer[:])) != want {
		return errChecksum
	}
	return nil
}

func (r *frameReader) reply(b byte) error {
	r.lastReply = time.Now()
	if err := r.conn.SetWriteDeadline(r.lastReply.Add(r.silence)); err != nil {
		return err
	}
	_, err := r.conn.Write([]byte{b})
	return err
}

// consume adds the first n bytes of regions to the checksum and returns the rest.
func (r *frameReader) consume(regions [][]byte, n int) [][]byte {
	for len(regions) > 0 && n >= len(regions[0]) {
		r.sum = r.sum.add(regions[0])
		n -= len(regions[0])
		regions = regions[1:]
	}
	if n > 0 {
		r.sum = r.sum.add(regions[0][:n])
		regions[0] = regions[0][n:]
	}
	return regions
}

// awaitSome keeps beating while nothing comes, so that a stuck sender does not take this end for the silent one.
func (r *frameReader) awaitSome(regions [][]byte) (int, error) {
	for range beatsPerSilence {
		if time.Since(r.lastReply) >= r.beat {
			if err := r.reply(replyAlive); err != nil {
				return 0, err
			}
		}
		if n, err := r.readSome(regions); !errors.Is(err, os.ErrDeadlineExceeded) {
			return n, err
		}
	}
	return 0, fmt.Errorf("the prefill worker sent nothing for %v", r.silence)
}

// readSome waits for at most one beat.
func (r *frameReader) readSome(regions [][]byte) (int, error) {
	if err := r.conn.SetReadDeadline(time.Now().Add(r.beat)); err != nil {
		return 0, err
	}
	if r.raw == nil || len(regions) == 1 {
		return io.ReadAtLeast(r.conn, regions[0], 1)
	}
	return readVectors(r.raw, regions[:min(len(regions), maxVectors)])
}

func readVectors(raw syscall.RawConn, regions [][]byte) (int, error) {
	var n int
	var readErr error
	err := raw.Read(func(fd uintptr) bool {
		for {
			if n, readErr = unix.Readv(int(fd), regions); !errors.Is(readErr, unix.EINTR) {
				return !errors.Is(readErr, unix.EAGAIN)
			}
		}
	})
	switch {
	case err != nil:
		return 0, err
	case readErr != nil:
		return 0, readErr
	case n == 0:
		return 0, io.EOF
	}
	return n, nil
}
