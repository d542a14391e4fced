// URLs of images and of the console's own pages.

import { getMediaUrl, path } from "./http.js";
import { appendQuery } from "./router.js";

export const getCropUrl = (faceId) => faceId && getMediaUrl(path`/faces/${faceId}/crop`);
export const getGalleryCropUrl = (personId, photoId) => getMediaUrl(path`/people/${personId}/photos/${photoId}/crop`);
export const getPreviewUrl = (photoId, size, page = 1) => getMediaUrl(path`/photos/${photoId}/preview`, { size, page });
export const getPersonHref = (personId) => `#/people/${personId}`;
export const getPhotosHref = (filters) => appendQuery("#/photos", filters);
export const getJobHref = (jobId) => `#/imports/${jobId}`;
