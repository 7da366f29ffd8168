package natsd

import (
	"io"
	"net"

	"github.com/nats-io/nats.go"
)

// InProcessWithoutLogin connects a client to the server without a socket. The client has to give a login of its own.
func (s *Server) InProcessWithoutLogin() nats.Option { return nats.InProcessServer(relay{s}) }

// relay holds one write in each direction, as a socket would. On a bare pipe, the server cannot write that it refuses a login
// while the client is still writing its handshake, and the client only finds the pipe closed.
type relay struct{ server *Server }

func (r relay) InProcessConn() (net.Conn, error) {
	server, err := r.server.InProcessConn()
	if err != nil {
		return nil, err
	}
	client, middle := net.Pipe()
	// Each goroutine ends when either side has closed. The side that is still open can first read what was sent to it.
	go func() {
		_, _ = io.Copy(server, middle)
		_ = server.Close()
	}()
	go func() {
		_, _ = io.Copy(middle, server)
		_ = middle.Close()
	}()
	return client, nil
}
