#include "eval/supervisor/protocol.h"

#include <errno.h>
#include <sys/socket.h>

static bool move_bytes(int socket, void *bytes, size_t size, bool sending)
{
    for (size_t done = 0; done < size;) {
        char *at = (char *)bytes + done;
        ssize_t moved;
        if (sending)
            moved = send(socket, at, size - done, MSG_NOSIGNAL);
        else
            moved = recv(socket, at, size - done, 0);
        if (moved == 0 || (moved < 0 && errno != EINTR))
            return false;
        done += moved > 0 ? (size_t)moved : 0;
    }
    return true;
}

bool assay_send_message(int socket, struct assay_envelope *envelope,
                        const struct assay_buffer *body)
{
    envelope->size = envelope->failed ? 0 : body->size;
    return move_bytes(socket, envelope, sizeof *envelope, true) &&
           move_bytes(socket, body->data, envelope->size, true);
}

bool assay_receive_message(int socket, struct assay_envelope *envelope, struct assay_buffer *body)
{
    struct assay_error ignored;
    return move_bytes(socket, envelope, sizeof *envelope, false) &&
           assay_buffer_resize(body, envelope->size, &ignored) == 0 &&
           move_bytes(socket, body->data, body->size, false);
}
