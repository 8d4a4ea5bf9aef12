#pragma once

#include "worker/backend/operations/attention.h"
#include "worker/backend/operations/experts.h"
#include "worker/backend/operations/outputs.h"
#include "worker/backend/operations/pictures.h"
#include "worker/backend/operations/products.h"
#include "worker/backend/operations/recurrent.h"
#include "worker/backend/operations/rows.h"

namespace relight::backend {

// All that a forward pass is made of. Each operation is as large as a useful fusion, and covers
// every row of the prepared batch. None allocates or waits for the device.
//
// A group is one header of operations/, and one class in each back end.
struct Operations {
  RowOperations& rows;
  ProductOperations& products;
  ExpertOperations& experts;
  AttentionOperations& attention;
  RecurrentOperations& recurrent;
  OutputOperations& outputs;
  PictureOperations& pictures;
};

}  // namespace relight::backend
