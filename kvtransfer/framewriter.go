package kvtransfer

import (
	"encoding/binary"
	"io"
	"net"
)

// frameWriter sends each frame with as few vectored writes as its memory allows.
type frameWriter struct {
	to   io.Writer
	seed checksum

	sum     checksum
	left    int
	vectors net.Buffers
	header  [headerBytes]byte
	footer  [checksumBytes]byte
}

// begin starts a frame, which goes out with the first call of payload.
func (w *frameWriter) begin(h header) {
	h.encode(&w.header)
	w.sum = w.seed.add(w.header[:])
	w.left = int(h.length)
	w.vectors = append(w.vectors[:0], w.header[:])
}

// payload sends the next part of the frame, and the checksum after the last.
func (w *frameWriter) payload(regions [][]byte) error {
	for _, region := range regions {
		w.sum = w.sum.add(region)
		w.left -= len(region)
	}
	w.vectors = append(w.vectors, regions...)
	if w.left == 0 {
		binary.LittleEndian.PutUint32(w.footer[:], uint32(w.sum))
		w.vectors = append(w.vectors, w.footer[:])
	}
	reusable := w.vectors[:0]
	_, err := w.vectors.WriteTo(w.to)
	w.vectors = reusable
	return err
}

func (w *frameWriter) control(kind frameKind, data []byte) error {
	w.begin(header{kind: kind, length: uint32(len(data))})
	return w.payload([][]byte{data})
}
