/* Multi-token prediction (MTP), which llama.cpp calls NextN. An MTP layer follows the model's last,
 * and drafts what the model will say after a token before the model has seen that token. Its input
 * at a position is made of the token there and of the model's result at the position before. The
 * rest is an ordinary layer, and a head.
 *
 * Of several MTP layers only the first is run, since only that one drafts from the model itself. */
#ifndef ASSAY_ENGINE_MTP_H
#define ASSAY_ENGINE_MTP_H

#include "engine/step.h"

/* Turns `x`, the last layer's result for whole sequences, into the input of the MTP layer. */
void assay_mtp_join(struct assay_step *step, struct assay_view x);

#endif
